# The manual as a site: `make docs`. It is built with no network, and loads nothing from one.
site_name: shardkeep
site_description: Fast, verified checkpoints for JAX, in a format that Orbax reads
site_dir: build/site
# So that the pages can be opened from the disk. Only the search needs a server.
use_directory_urls: false
exclude_docs: |
  /tools/
hooks:
  - docs/tools/site_hooks.py

nav:
  - Home: index.md
  - Start:
      - Installing: install.md
      - first-run.md
  - Guides:
      - guide.md
      - runs.md
      - evaluators.md
      - several-hosts.md
      - clusters.md
      - Fast recovery: recovery.md
      - ray.md
      - buckets.md
      - accelerators.md
      - recipes.md
      - weights.md
      - migration.md
      - troubleshooting.md
      - command-line.md
      - cpp.md
  - Concepts:
      - concepts.md
      - glossary.md
      - durability.md
      - benchmarks.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/json.md
      - reference/environment.md
      - format.md
      - orbax-format.md
  - Development:
      - architecture.md
      - Contributing: source/CONTRIBUTING.md

theme:
  name: material
  font: false # The theme's own would come from the internet.
  favicon: assets/icon.svg
  logo: assets/icon.svg
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: custom
      toggle: {icon: material/weather-night, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: custom
      toggle: {icon: material/weather-sunny, name: Switch to light}
extra_css:
  - assets/manual.css
extra:
  generator: false

# Only what a code host's Markdown has too.
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
