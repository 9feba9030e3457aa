-- Fences the workers of release 0.1.0, which may still be running, from one shard.
-- KEYS[1] is the shard's format 1 progress table. Then come two keys for each of ARGV[1] tables:
-- its format 1 key and its destination. The rest are all the format 2 keys of those tables.
--
-- A string is left under each format 1 key, so an old worker fails with WRONGTYPE and exits.

local MARKER, key_type = 'moved to format 2', redis.call('TYPE', KEYS[1]).ok
if key_type == 'none' then redis.call('SET', KEYS[1], MARKER) end
if key_type ~= 'hash' then return end
-- A full Redis rejects a script only at its first write, and only if that may allocate memory.
redis.call('HSETNX', KEYS[1], 'rules', 0)
local last = 1 + 2 * ARGV[1]
-- These keys exist only if the shard was restored from a backup made before the upgrade.
for index = last + 1, #KEYS do redis.call('UNLINK', KEYS[index]) end
for index = 2, last, 2 do
  local source, destination = KEYS[index], KEYS[index + 1]
  redis.call('UNLINK', destination)
  if redis.call('EXISTS', source) == 1 then redis.call('RENAME', source, destination) end
  redis.call('SET', source, MARKER)
end
