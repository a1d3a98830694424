apiVersion: v2
name: frazil
description: A streaming database that speaks Postgres and keeps Iceberg tables equal to its views
version: 0.1.0
appVersion: 0.1.0
