site_name: betahat
site_description: Linear regression that is right, fast and shows its work
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            filters: ["!^_"]
            separate_signature: true
markdown_extensions: [pymdownx.superfences, tables]
exclude_docs: "*.py"
nav:
  - index.md
  - tutorial.md
  - Models:
      - formulas.md
      - least-squares.md
      - fixed-effects.md
      - gls.md
      - iv.md
      - quantile.md
      - many.md
  - Inference:
      - standard-errors.md
      - tests.md
  - Showing the work:
      - anatomy.md
      - assumptions.md
      - plots.md
      - report.md
  - Data and output:
      - files.md
      - scale.md
      - tables.md
      - command-line.md
  - Teaching:
      - lab.md
      - course.md
  - Reference:
      - reference.md
      - translating.md
      - accuracy.md
      - performance.md
      - architecture.md
