-- Extends a lease that the caller still holds.
local lease, ids = unpack(KEYS)
local id, token, lease_ms = unpack(ARGV)

local holder, outcome = unpack(redis.call('HMGET', lease, 'token', 'outcome'))
if holder ~= token or outcome then
  return 0
end
redis.call('PEXPIRE', lease, lease_ms)
keep(ids, id, lease_ms, now())
return 1
