global: { scrape_interval: 10s }
rule_files: [alerts.yml]
scrape_configs:
  - job_name: frazil
    static_configs: [{ targets: ["frazil:4567"] }]
    basic_auth: { username: root, password_file: /run/secrets/password }
