# Shapes depend on other files and on config files, so each run checks the whole project.
- id: modkit-check
  name: modkit check
  description: Find shape mistakes without running the code.
  entry: modkit check
  language: python
  types_or: [python, jupyter, json, toml, yaml]
  pass_filenames: false
