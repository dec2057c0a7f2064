-- What lets one source read well as a page, a PDF and slides.

-- Slides reveal list items one at a time, but show everything else at once, so a conclusion
-- would stand on the screen before its proof. Whatever follows a list waits its turn.
local function reveal_in_order(doc)
  local after_list = false
  for i, block in ipairs(doc.blocks) do
    if block.t == "Header" then
      after_list = false
    elseif block.t == "BulletList" or block.t == "OrderedList" then
      after_list = true
    elseif after_list and not (block.t == "Div" and block.classes:includes("content-hidden")) then
      doc.blocks[i] = pandoc.Div({ block }, { class = "fragment" })
    end
  end
  return doc
end

-- The style sheets draw the box around `::: result`; the PDF needs a call to print.typ.
local function box_results(div)
  if div.classes:includes("result") then
    div.content:insert(1, pandoc.RawBlock("typst", "#result["))
    div.content:insert(pandoc.RawBlock("typst", "]"))
    return div.content
  end
end

-- Pandoc stretches a table with long source lines to the full width, in equal columns.
local function natural_widths(tbl)
  tbl.colspecs = tbl.colspecs:map(function(spec)
    return { spec[1] }
  end)
  return tbl
end

-- A browser would break a line inside a short formula, or between a formula and its full stop.
local function bind_math(inlines)
  for i, item in ipairs(inlines) do
    if item.t == "Math" and item.mathtype == "InlineMath" then
      local after = inlines[i + 1]
      local stop = after and after.t == "Str" and inlines:remove(i + 1) or nil
      inlines[i] = pandoc.Span({ item, stop }, { class = "unbroken" })
    end
  end
  return inlines
end

-- Pandoc turns these into Typst with stray gaps or at the wrong size, so respell them first.
local function respell(math)
  math.text = math.text
    :gsub("\\big[lr]", "")
    :gsub("\\boxed(%b{})", "%1") -- the result already has a box
    :gsub("\\operatorname{E}", "\\mathrm{E}")
    :gsub("\\operatorname(%b{})", "\\,\\mathrm%1")
    :gsub("\\|(.-)\\|", "\\lVert %1\\rVert ")
    :gsub("|(.-)|", "\\left| %1\\right| ")
    :gsub("\\;\\Longrightarrow\\;", "\\quad\\Longrightarrow\\quad")
    :gsub("\\square", "\\Box")
  return math
end

if quarto.doc.is_format("typst") then
  return { { Table = natural_widths, Math = respell, Div = box_results } }
end
local slides = quarto.doc.is_format("revealjs")
return { { Table = natural_widths, Inlines = bind_math, Pandoc = slides and reveal_in_order or nil } }
