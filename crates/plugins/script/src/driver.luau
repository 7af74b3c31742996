-- Calls the script's function for each event in a buffer. wire.rs describes the buffers.
local progress, null = ...

-- The script shares these globals and may replace them.
local error, next, select, tostring, type = error, next, select, tostring, type
local create, copy, size = buffer.create, buffer.copy, buffer.len
local readu32, readstring = buffer.readu32, buffer.readstring
local writeu32, writestring = buffer.writeu32, buffer.writestring

local USUAL_SIZE = 128 * 1024
local output, capacity = create(USUAL_SIZE), USUAL_SIZE

local function grow(needed)
	local larger = create(needed + needed // 4)
	copy(larger, 0, output)
	output, capacity = larger, size(larger)
end

-- Leaves room for two counts after the text.
local function writeText(at, text)
	local length = #text
	local after = at + 4 + length
	if after + 8 > capacity then
		grow(after + 8)
	end
	writeu32(output, at, length)
	writestring(output, at + 4, text)
	return after
end

local function headerText(name, value)
	local kind = type(value)
	if kind == "number" or kind == "boolean" or kind == "userdata" then
		return tostring(value)
	end
	error(`header '{name}' must be a string, a number or a boolean, not a {kind}`, 0)
end

local function writeEvent(at, body, headers)
	if type(body) ~= "string" then
		error(`an event's body must be a string, not {type(body)}`, 0)
	elseif type(headers) ~= "table" then
		error(`an event's headers must be a table, not {type(headers)}`, 0)
	end
	at = writeText(at, body)
	for name, value in next, headers do
		if type(name) ~= "string" or name == "" then
			error("a header's name must be a string that is not empty", 0)
		elseif type(value) == "string" then
			at = writeText(writeText(at, name), value)
		elseif value ~= null then
			at = writeText(writeText(at, name), headerText(name, value))
		end
	end
	writeu32(output, at, 0)
	return at + 4
end

-- What has no headers of its own has those of the event it came from.
local function writePart(at, part, event)
	if type(part) == "table" then
		return writeEvent(at, part.body, part.headers or event.headers or {})
	end
	return writeEvent(at, part, event.headers or {})
end

local function writeResult(at, event, ...)
	local result = ...
	-- A forgotten `return` must not drop every event.
	if result == true or select("#", ...) == 0 then
		result = event
	end
	if at + 8 > capacity then
		grow(at + 8)
	end
	if not result then
		writeu32(output, at, 0)
		return at + 4
	elseif type(result) ~= "table" or result.body ~= nil or (#result == 0 and next(result)) then
		writeu32(output, at, 1)
		return writePart(at + 4, result, event)
	end
	local count = #result
	writeu32(output, at, count)
	at += 4
	for index = 1, count do
		at = writePart(at, result[index], event)
	end
	return at
end

local function run(process, input)
	if capacity > USUAL_SIZE then
		output, capacity = create(USUAL_SIZE), USUAL_SIZE
	end
	local read, written, done, total = 0, 0, 0, size(input)
	while read < total and written < USUAL_SIZE * 3 // 4 do
		local length = readu32(input, read)
		local headers = {}
		local event = { body = readstring(input, read + 4, length), headers = headers }
		read += 4 + length
		length = readu32(input, read)
		while length > 0 do
			local name = readstring(input, read + 4, length)
			read += 4 + length
			length = readu32(input, read)
			headers[name] = readstring(input, read + 4, length)
			read += 4 + length
			length = readu32(input, read)
		end
		read += 4

		written = writeResult(written, event, process(event))
		done += 1
		writeu32(progress, 0, done)
		writeu32(progress, 4, written)
	end
end

return run, function()
	return output
end
