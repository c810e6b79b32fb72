site_name: msops
site_description: Fast, repeatable pooling and convolution in MindSpore's style
copyright: msops is independent of MindSpore.
use_directory_urls: false  # So that the site can be read straight from the disk.
exclude_docs: hooks/
watch: [README.md]

hooks:  # Each generates pages. The last orders them.
  - docs/hooks/reference.py
  - docs/hooks/names.py
  - docs/hooks/navigation.py

theme:
  name: material
  font: false  # Nothing is fetched from another host.
  icon:
    logo: material/grid
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Dark theme}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Light theme}

extra_css: [assets/extra.css]

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
