-- Applies one transaction to one shard. `primitives.py` defines the operations, `redis.py` maps
-- them to the names used here, and `entries.py` specifies the edge rows. ARGV[1] is MessagePack:
-- each operation is {name, keys, fields, values, emit_change}, on one bucket of a table. A merge's
-- second key is its degree table, and its last item is the key prefixes of its spill and sketches.
-- KEYS[1] is the change feed, ARGV[2] its maximum length, and ARGV[3] the number of buckets in a
-- table.

local call, sub, find, concat = redis.call, string.sub, string.find, table.concat
local pack, read = struct.pack, struct.unpack
local ENTRY_BYTES, MAX_EDGES, SKETCH_SIZE, MIN_VISITOR_ID, VERSION_BYTES = 21, 500, 17, 64, 24
local MAX_HALF_DAY, LONG_SPAN = 65535, 2
local SHORT_ROW_BYTES = 50 * ENTRY_BYTES -- up to this, copy the row for each edit
local PAGE_SIZE = 2000 -- unpack fails near 8,000 items
local MAX_FEED_ENTRY_FIELDS = 1000 -- bounds the size of the feed
local BUCKET_COUNT = tonumber(ARGV[3])
local CARRY = 2 ^ 32 % BUCKET_COUNT

-- Returns a table that computes and caches each value on first access.
local function memoize(compute)
  return setmetatable({}, {__index = function(cache, name)
    cache[name] = compute(name)
    return cache[name]
  end})
end

-- Bucket keys, by key prefix and then by bucket number.
local bucket_keys = memoize(function(prefix)
  return memoize(function(bucket) return prefix .. bucket end)
end)

-- Returns the bucket key of an edge's field (node and peer), as `redis_keys.py` computes it.
local function get_edge_key(keys, field)
  local a, b, c, d = read('>I4I4I4I4', field)
  return keys[(((a * CARRY + b) * CARRY + c) * CARRY + d) % BUCKET_COUNT]
end

local function read_fields(key, fields)
  if #fields <= PAGE_SIZE then return #fields > 0 and call('HMGET', key, unpack(fields)) or {} end
  local values = {}
  for first = 1, #fields, PAGE_SIZE do
    local page = call('HMGET', key, unpack(fields, first, math.min(first + PAGE_SIZE - 1, #fields)))
    for i = 1, #page do values[first + i - 1] = page[i] end
  end
  return values
end

local function write_fields(key, arguments)
  for first = 1, #arguments, PAGE_SIZE do
    call('HSET', key, unpack(arguments, first, math.min(first + PAGE_SIZE - 1, #arguments)))
  end
end

local function is_newer(value, old)
  for offset = 1, VERSION_BYTES, 6 do
    local a, b = read('>I6', value, offset), read('>I6', old, offset)
    if a ~= b then return a > b end
  end
  return false
end

local function count_distinct(sketch)
  if #sketch < 6 * SKETCH_SIZE then return #sketch / 6 end
  local max_hash = read('<I6', sketch, #sketch - 5)
  return math.max(SKETCH_SIZE, math.floor((SKETCH_SIZE - 1) * 2 ^ 48 / max_hash))
end

-- Returns the new sketch, and the change in its number of users.
local function insert_visitor(sketch, visitor)
  local size, low, dropped = #sketch, 0, 1
  local high = size / 6
  if high == SKETCH_SIZE then
    dropped, high = read('<I6', sketch, size - 5), high - 1
    if visitor >= dropped then return sketch, 0 end
    size = size - 6
  end
  while low < high do
    local middle = (low + high - (low + high) % 2) / 2
    local current = read('<I6', sketch, 6 * middle + 1)
    if current == visitor then return sketch, 0 end
    if current < visitor then low = middle + 1 else high = middle end
  end
  local extended = sub(sketch, 1, 6 * low) .. pack('<I6', visitor) .. sub(sketch, 6 * low + 1, size)
  return extended, dropped % 2 - visitor % 2
end

-- Merges the clicks at offsets `first` to `last`, which share a peer, into the entry at
-- `entry_offset` in `row`, or into a new entry if `row` is nil. Returns the entry without its peer.
local function merge_entry(row, entry_offset, clicks, first, last, node, peer, sketches)
  local weight, earliest, latest, visitor, span = 0, MAX_HALF_DAY, 0, 0
  if row then
    weight, latest, span, visitor = read('<I4I2BI6', row, entry_offset + 8)
    earliest = latest - span
  end
  local field, key, before, sketch, users
  for offset = first, last, ENTRY_BYTES do
    local added, click_last, click_span, click_visitor = read('<I4I2BI6', clicks, offset + 8)
    if click_last > latest then latest = click_last end
    if added > 0 and click_last - click_span < earliest then earliest = click_last - click_span end
    if click_visitor == 0 then
      weight = weight + added
    elseif visitor == 0 then
      weight, visitor = weight + added, click_visitor
    else
      weight = weight + added - 1
      if click_visitor ~= visitor then
        if not before then
          field = node .. peer
          key = get_edge_key(sketches, field)
          if visitor < MIN_VISITOR_ID then
            before, users = call('HGET', key, field), visitor - 1
          else
            before, users = pack('<I6', visitor), 1 - visitor % 2
          end
        end
        local change
        sketch, change = insert_visitor(sketch or before, click_visitor)
        users = users + change
      end
    end
  end
  if sketch ~= before then
    weight, visitor = weight + count_distinct(sketch) - count_distinct(before), 1 + users
    call('HSET', key, field, sketch)
  end
  span = latest - earliest < LONG_SPAN and latest - earliest or LONG_SPAN
  return pack('<I4I2BI6', weight < 2 ^ 32 and weight or 2 ^ 32 - 1, latest, span, visitor)
end

local function spill_weakest(node, row, spill)
  local salt, ranks, sorted = 2 * read('<I3', node, 2) + 1, {}, {}
  for i = 1, #row / ENTRY_BYTES do
    local peer, _, weight = read('<I3I4I4', row, (i - 1) * ENTRY_BYTES + 2)
    ranks[i] = (weight < 2 ^ 28 and weight or 2 ^ 28) * 2 ^ 24 + peer * salt % 2 ^ 24
    sorted[i] = ranks[i]
  end
  table.sort(sorted)
  local min_rank, retained = sorted[#sorted - MAX_EDGES + 1], {}
  for i = 1, #ranks do
    local entry = sub(row, (i - 1) * ENTRY_BYTES + 1, i * ENTRY_BYTES)
    if ranks[i] >= min_rank then
      retained[#retained + 1] = entry
    else
      local field = node .. sub(entry, 1, 8)
      call('HSET', get_edge_key(spill, field), field, entry)
    end
  end
  return concat(retained)
end

-- Each string or table allocation costs about as much as a Redis read, so this avoids them.
local function merge_row(node, row, clicks, spill, sketches)
  local size, spilled = #row - #row % ENTRY_BYTES, #row % ENTRY_BYTES > 0
  local is_short, edit_offsets, edits, appended = size + #clicks <= SHORT_ROW_BYTES and not spilled
  if not is_short then edit_offsets, edits, appended = {}, {}, {} end
  local added, first, peer = 0, 1, sub(clicks, 1, 8)
  while first < #clicks do
    local last, next_peer = first - ENTRY_BYTES
    repeat
      last = last + ENTRY_BYTES
      next_peer = last + ENTRY_BYTES < #clicks
        and sub(clicks, last + ENTRY_BYTES, last + ENTRY_BYTES + 7)
    until next_peer ~= peer
    local offset = find(row, peer, 1, true)
    while offset and offset % ENTRY_BYTES ~= 1 do offset = find(row, peer, offset + 1, true) end
    if offset then
      local merged = merge_entry(row, offset, clicks, first, last, node, peer, sketches)
      if is_short then
        row = sub(row, 1, offset + 7) .. merged .. sub(row, offset + ENTRY_BYTES)
      else
        edit_offsets[#edit_offsets + 1], edits[offset] = offset, merged
      end
    else
      local key = spilled and get_edge_key(spill, node .. peer)
      local entry = spilled and call('HGET', key, node .. peer)
      if entry then call('HDEL', key, node .. peer) else added = added + 1 end
      entry = (entry or last > first)
        and peer .. merge_entry(entry, 1, clicks, first, last, node, peer, sketches)
        or sub(clicks, first, first + ENTRY_BYTES - 1)
      if is_short then row = row .. entry else appended[#appended + 1] = entry end
    end
    first, peer = last + ENTRY_BYTES, next_peer
  end
  if is_short then return row, added end
  -- A long row is copied once, however many of its edges changed.
  table.sort(edit_offsets)
  local parts, from = {}, 1
  for i, offset in ipairs(edit_offsets) do
    parts[2 * i - 1], parts[2 * i] = sub(row, from, offset + 7), edits[offset]
    from = offset + ENTRY_BYTES
  end
  local n = #parts
  parts[n + 1], parts[n + 2] = sub(row, from, size), concat(appended)
  if size / ENTRY_BYTES + #appended > 2 * MAX_EDGES then
    return spill_weakest(node, concat(parts), spill) .. '+', added
  end
  parts[n + 3] = spilled and '+' or nil
  return concat(parts), added
end

local changed_fields, handlers = {}, {}

function handlers.Add(keys, fields, values)
  for i, field in ipairs(fields) do call('HINCRBY', keys[1], field, values[i]) end
end

function handlers.Max(keys, fields, values)
  for i, field in ipairs(fields) do
    local old = call('HGET', keys[1], field)
    if not old or tonumber(values[i]) > tonumber(old) then
      call('HSET', keys[1], field, values[i])
    end
  end
end

function handlers.Set(keys, fields, values, emit_change)
  for i, field in ipairs(fields) do
    if values[i] == '' then
      call('HDEL', keys[1], field)
    else
      call('HSET', keys[1], field, values[i])
    end
    if emit_change then changed_fields[#changed_fields + 1] = field end
  end
end

function handlers.Fill(keys, fields, values, emit_change)
  local current, arguments, n = read_fields(keys[1], fields), {}, 0
  -- Iterate backwards, so that the first of two values for one field wins.
  for i = #fields, 1, -1 do
    if not current[i] then
      arguments[n + 1], arguments[n + 2], n = fields[i], values[i], n + 2
      if emit_change then changed_fields[#changed_fields + 1] = fields[i] end
    end
  end
  write_fields(keys[1], arguments)
end

function handlers.PutIfNewer(keys, fields, values, emit_change)
  for i, field in ipairs(fields) do
    local old = call('HGET', keys[1], field)
    if not old or is_newer(values[i], old) then
      call('HSET', keys[1], field, values[i])
      if emit_change then changed_fields[#changed_fields + 1] = field end
    end
  end
end

function handlers.Merge(keys, fields, values, prefixes)
  local spill, sketches = bucket_keys[prefixes[1]], bucket_keys[prefixes[2]]
  local rows, changed, n = read_fields(keys[1], fields), {}, 0
  local grown_nodes, degree_deltas = {}, {}
  for i, node in ipairs(fields) do
    local row, added = values[i], 1
    if rows[i] or #row > ENTRY_BYTES then
      row, added = merge_row(node, rows[i] or '', row, spill, sketches)
    end
    if row ~= rows[i] then changed[n + 1], changed[n + 2], n = node, row, n + 2 end
    if keys[2] and added > 0 then
      grown_nodes[#grown_nodes + 1], degree_deltas[#degree_deltas + 1] = node, added
    end
  end
  write_fields(keys[1], changed)
  local degrees, arguments = read_fields(keys[2], grown_nodes), {}
  for i, node in ipairs(grown_nodes) do
    arguments[2 * i - 1] = node
    arguments[2 * i] = string.format('%d', (degrees[i] or 0) + degree_deltas[i])
  end
  write_fields(keys[2], arguments)
end

-- A failed script keeps its earlier writes, so check all preconditions first.
local operations = cmsgpack.unpack(ARGV[1])
for _, operation in ipairs(operations) do
  local name, keys, fields, values = unpack(operation)
  if name == 'Expect' then
    for i, current in ipairs(read_fields(keys[1], fields)) do
      if (current or '') ~= values[i] then return 0 end
    end
  end
end
for _, operation in ipairs(operations) do
  if operation[1] ~= 'Expect' then handlers[operation[1]](unpack(operation, 2)) end
end
for first = 1, #changed_fields, MAX_FEED_ENTRY_FIELDS do
  local last = math.min(first + MAX_FEED_ENTRY_FIELDS - 1, #changed_fields)
  local fields = concat(changed_fields, '', first, last)
  call('XADD', KEYS[1], 'MAXLEN', '~', ARGV[2], '*', 'k', fields)
end
return 1
