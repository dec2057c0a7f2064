# What the four decks share. `python course/render.py` renders them.
project:
  type: default
  output-dir: output
  render:
    - "0*.qmd"

lang: en
jupyter: python3
filters:
  - style/lecture.lua
execute:
  echo: false
  daemon: false
fig-align: center

format:
  html:
    toc: true
    toc-location: left
    grid: { sidebar-width: 280px, body-width: 900px, margin-width: 80px }
    theme: [cosmo, style/page.scss]
    fig-format: svg
    embed-resources: true
    self-contained-math: true
    format-links: false
    html-math-method: &katex
      method: katex
      url: node_modules/katex/dist/
  revealjs:
    # render.py copies Quarto's solarized theme here, less the line that fetches a web font.
    theme: [style/solarized.scss, style/slides.scss]
    smaller: true
    incremental: true
    navigation-mode: linear
    scrollable: true
    auto-stretch: false
    slide-number: c/t
    code-line-numbers: false
    fig-format: svg
    embed-resources: true
    self-contained-math: true
    html-math-method: *katex
  typst:
    toc: true
    toc-depth: 1
    papersize: a4
    margin: { x: 2.4cm, y: 2.4cm }
    fontsize: 10.5pt
    fig-format: svg
    include-before-body: style/print.typ
