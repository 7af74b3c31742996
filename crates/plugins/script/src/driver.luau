-- Calls the script's function for each event in a buffer. wire.rs describes the buffers.
-- Every instruction on the usual path, where the event itself comes back, shows in the speed.
local progress, null = ...

-- The script shares these globals and may replace them.
local error, next, select, tostring, type = error, next, select, tostring, type
local create, copy, size = buffer.create, buffer.copy, buffer.len
local readu32, readstring = buffer.readu32, buffer.readstring
local writeu32, writestring = buffer.writeu32, buffer.writestring

local USUAL_SIZE = 128 * 1024
local SAME_BODY = 0xffffffff
-- After any write there is room for this many more bytes, so that counts need no check.
local SLACK = 32

local output, room = create(USUAL_SIZE), USUAL_SIZE - SLACK
local names, numbers

local function grow(needed)
	local larger = create(needed + needed // 4 + SLACK)
	copy(larger, 0, output)
	output, room = larger, size(larger) - SLACK
end

local function number(name)
	if type(name) ~= "string" or name == "" then
		error("a header's name must be a string that is not empty", 0)
	end
	names[#names + 1] = name
	numbers[name] = #names
	return #names
end

local function headerText(name, value)
	local kind = type(value)
	if kind == "number" or kind == "boolean" or kind == "userdata" then
		return tostring(value)
	end
	error(`header '{name}' must be a string, a number or a boolean, not a {kind}`, 0)
end

local function writeText(at, text)
	local length = #text
	local after = at + 4 + length
	if after > room then
		grow(after)
	end
	writeu32(output, at, length)
	writestring(output, at + 4, text)
	return after
end

local function writeHeaders(at, headers)
	for name, value in next, headers do
		if type(value) ~= "string" then
			if value == null then
				continue
			end
			value = headerText(name, value)
		end
		writeu32(output, at, numbers[name] or number(name))
		at = writeText(at + 4, value)
	end
	writeu32(output, at, 0)
	return at + 4
end

-- What has no headers of its own has those of the event it came from.
local function writeEvent(at, part, event)
	local body, headers = part, event.headers or {}
	if type(part) == "table" then
		body, headers = part.body, part.headers or headers
	end
	if type(body) ~= "string" then
		error(`an event's body must be a string, not {type(body)}`, 0)
	elseif type(headers) ~= "table" then
		error(`an event's headers must be a table, not {type(headers)}`, 0)
	end
	return writeHeaders(writeText(at, body), headers)
end

local function writeEvents(at, result, event)
	if not result then
		result = {}
	elseif type(result) ~= "table" or result.body ~= nil or (#result == 0 and next(result)) then
		result = { result }
	end
	local count = #result
	writeu32(output, at, count)
	at += 4
	for index = 1, count do
		at = writeEvent(at, result[index], event)
	end
	return at
end

local function writeResult(at, event, body, ...)
	local result = ...
	-- A forgotten `return` must not drop every event.
	if result ~= event and result ~= true and select("#", ...) > 0 then
		return writeEvents(at, result, event)
	end
	local headers = event.headers
	if event.body ~= body or type(headers) ~= "table" then
		return writeEvents(at, event, event)
	end
	writeu32(output, at, 1)
	writeu32(output, at + 4, SAME_BODY)
	return writeHeaders(at + 8, headers)
end

local function run(process, input, known)
	if room > USUAL_SIZE then
		output, room = create(USUAL_SIZE), USUAL_SIZE - SLACK
	end
	names, numbers = known, {}
	for index, name in next, known do
		numbers[name] = index
	end

	local read, written, done, total = 0, 0, 0, size(input)
	while read < total and written < USUAL_SIZE * 3 // 4 do
		local length = readu32(input, read)
		local body, headers = readstring(input, read + 4, length), {}
		read += length + 4
		local name = readu32(input, read)
		while name ~= 0 do
			length = readu32(input, read + 4)
			headers[known[name]] = readstring(input, read + 8, length)
			read += length + 8
			name = readu32(input, read)
		end
		read += 4

		local event = { body = body, headers = headers }
		written = writeResult(written, event, body, process(event))
		done += 1
		writeu32(progress, 0, done)
		writeu32(progress, 4, written)
	end
end

return run, function()
	return output
end
