-- Two things that let one source read well as a page, a PDF and slides.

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

if quarto.doc.is_format("revealjs") then
  return { { Pandoc = reveal_in_order } }
elseif quarto.doc.is_format("typst") then
  return { { Div = box_results } }
end
return {}
