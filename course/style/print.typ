#let result(body) = block(
  width: 100%,
  inset: 9pt,
  fill: rgb("#f1f6fa"),
  stroke: (left: 2pt + rgb("#0072b2")),
  breakable: false,
  body,
)
#show heading.where(level: 1): set block(above: 2.2em, below: 1em)
#show heading.where(level: 2): set block(above: 1.7em, below: 0.9em)
#show math.equation.where(block: true): it => block(width: 100%, align(center, it))
#show math.equation.where(block: false): box
#show raw.where(block: true): set block(breakable: false)
#set par(justify: false)
#set list(spacing: 0.85em)
#set enum(spacing: 0.85em)
#show link: set text(fill: rgb("#005a8e"))
#show table: set text(size: 9.5pt)
#show table: it => align(center, block(breakable: false, it))
#show table.cell.where(y: 0): strong
#set table(inset: (x: 6pt, y: 4pt))
