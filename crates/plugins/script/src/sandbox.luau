-- Closes what Luau's own sandbox leaves open. This runs before the libraries become read-only.
local error, tostring, type = error, tostring, type

-- These reach files, or undo the optimisations that rest on fixed globals.
for _, name in { "require", "loadstring", "getfenv", "setfenv", "newproxy", "collectgarbage" } do
	_G[name] = nil
end

_G.print = function()
	error("a script cannot print; set a header, and look at it with `flowctl test`", 2)
end

-- The time limit is checked only between steps, so no library call may be a long step. One step
-- of a search can take the text's length times the pattern's.
local MAX_SEARCH = 2 ^ 29
for _, name in { "find", "match", "gmatch", "gsub", "split" } do
	local search = string[name]
	string[name] = function(text, pattern, third, fourth)
		if type(pattern) == "string" and #pattern > 32 and #tostring(text) * #pattern > MAX_SEARCH then
			error(`string.{name}: the pattern is too long for a text of {#text} bytes`, 2)
		end
		return search(text, pattern, third, fourth)
	end
end

-- With a comparison written in Luau, each comparison is a step.
local sort = table.sort
local function less(a, b)
	return a < b
end
table.sort = function(list, before)
	sort(list, before or less)
end

local MAX_MOVE = 2 ^ 24
local move = table.move
table.move = function(from, first, last, start, to)
	if not (last - first < MAX_MOVE and first > -2 ^ 31 and last < 2 ^ 31) then
		error("table.move: too many elements", 2)
	end
	return move(from, first, last, start, to)
end
