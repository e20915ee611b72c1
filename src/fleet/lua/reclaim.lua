-- Deletes a purged entry, unless it has been filled again.
local stale, fresh, lease, ids = unpack(KEYS)
local id, version, forgets = unpack(ARGV)

if redis.call('GETRANGE', stale, 1, 8) ~= version then
  return 0
end
redis.call('UNLINK', stale, fresh)
if forgets == '1' and redis.call('EXISTS', lease) == 0 then
  redis.call('ZREM', ids, id)
end
return 1
