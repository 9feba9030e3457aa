-- Fences the workers of release 0.2.0, which may still be running, from one shard.
-- KEYS are the shard's progress table in format 2, under its staging key, and in format 3.
--
-- Every worker reads that table, and counting a click or publishing a model has a precondition on
-- it. A string is left under its format 2 key, so an old worker fails with WRONGTYPE and exits.

local key_type = redis.call('TYPE', KEYS[1]).ok
if key_type == 'string' then return end
if key_type == 'hash' then
  -- The staging key already exists if release 0.2.0 was interrupted while it migrated format 1.
  local entries = redis.call('HGETALL', KEYS[1])
  for index = 1, #entries, 2 do
    redis.call('HSETNX', KEYS[2], entries[index], entries[index + 1])
  end
  redis.call('UNLINK', KEYS[3])
end
redis.call('SET', KEYS[1], 'moved to format 3')
