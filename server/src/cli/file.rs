//! The file of settings. Its values become the defaults of their flags, so they are checked as those are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::{Arg, Command, CommandFactory, FromArgMatches};
use frazil_types::nearest_name;
use toml::Value;

use super::Cli;

type Settings = BTreeMap<String, Vec<&'static str>>;

impl Cli {
    /// Exits, as `clap` does, after `--help` or a wrong flag.
    pub fn read() -> anyhow::Result<Self> {
        let mut command = Self::command();
        let first_look = command.clone().ignore_errors(true).try_get_matches().ok();
        if let Some(path) = first_look.as_ref().and_then(|it| it.get_one::<PathBuf>("config")) {
            let settings =
                read_settings(path, &command).with_context(|| path.display().to_string())?;
            command = with_defaults(command, &settings);
            for name in ["serve", "backup", "restore"] {
                command = command.mut_subcommand(name, |it| with_defaults(it, &settings));
            }
        }
        Ok(Self::from_arg_matches(&command.get_matches())?)
    }
}

fn read_settings(path: &Path, command: &Command) -> anyhow::Result<Settings> {
    let flags = command.get_subcommands().filter(|it| it.get_name() == "serve").chain([command]);
    let names = flags.flat_map(Command::get_arguments).filter_map(Arg::get_long);
    let known: Vec<_> = names.filter(|name| *name != "config").collect();
    let mut settings = Settings::new();
    for (given, value) in std::fs::read_to_string(path)?.parse::<toml::Table>()? {
        let name = given.to_lowercase().replace('_', "-");
        if !known.contains(&name.as_str()) {
            let hint = nearest_name(&name, known).map(|it| format!(": perhaps you meant \"{it}\""));
            bail!("there is no setting \"{given}\"{}", hint.unwrap_or_default());
        }
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        let texts = values.into_iter().map(|value| match value {
            Value::String(text) => Ok(&*text.leak()),
            Value::Integer(number) => Ok(&*number.to_string().leak()),
            Value::Boolean(is_on) => Ok(if is_on { "true" } else { "false" }),
            _ => bail!("\"{given}\" must be a string, a whole number, true or false"),
        });
        if settings.insert(name, texts.collect::<anyhow::Result<_>>()?).is_some() {
            bail!("\"{given}\" is set twice");
        }
    }
    Ok(settings)
}

fn with_defaults(command: Command, settings: &Settings) -> Command {
    command.mut_args(|flag| match flag.get_long().and_then(|name| settings.get(name)) {
        Some(values) => flag.default_values(values),
        None => flag,
    })
}
