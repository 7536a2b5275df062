site_name: rlfw
site_description: Reinforcement-learning experiments and daily bandits, on TensorFlow
strict: true
use_directory_urls: false  # So that the built pages also open from a folder.
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/generate.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The pages load nothing from elsewhere.
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters:
              - "!^_"
              # What only rlfw itself uses.
              - "!^(resume_with|checked_.*|plugged|replaceable|idle_fields|explores_until)$"
              - "!^(prefix|presets|sections|components|hints|choices|own_fields|.*_keys)$"
              - "!^(defaults|from_mapping|container_bytes|ways_to_shrink)$"
            inherited_members: false
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - From a first result to a figure: first-result.md
      - Your own env and loss: own-env.md
      - A bandit, from logs to a service: first-bandit.md
      - Coming from another library: switching.md
  - Guides for experiments:
      - Install: installing.md
      - Configure a run: configuration.md
      - Stop, resume and evaluate: checkpoints.md
      - Fine-tune: fine-tuning.md
      - Sweep and search: sweeps.md
      - Compare runs: reports.md
      - Track metrics, and use callbacks: tracking.md
      - Learn from recorded episodes: recorded-data.md
      - Use a trained policy: exporting.md
      - Write a plugin: plugins.md
      - Debug a run: debugging.md
  - Guides for daily bandits:
      - Train and roll back: daily.md
      - See what a model earns: earnings.md
      - Serve from Python: serving.md
      - Serve over HTTP: service.md
  - Reference:
      - Commands: commands.md
      - Settings: settings.md
      - Python API: api.md
      - Envs and buffers: parts.md
      - Q agents: q-agents.md
      - PPO and SAC: policy-agents.md
      - Bandits: bandits.md
      - Tables: tables.md
      - Decision logs: logs.md
      - Off-policy estimates: estimates.md
      - Probes: probes.md
      - Devices: devices.md
      - Stored files: formats.md
      - Figures: results.md
      - Glossary: glossary.md
  - Project:
      - Changelog: changelog.md
      - Contributing: contributing.md
      - Architecture: architecture.md
