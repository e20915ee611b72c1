-- Extends a lease that the caller still holds. Returns 1 if a client on another node waits for it.
local lease, ids = unpack(KEYS)
local id, token, lease_ms = unpack(ARGV)

local holder, outcome, client = unpack(redis.call('HMGET', lease, 'token', 'outcome', 'client'))
if holder ~= token or outcome then
  return 0
end
redis.call('PEXPIRE', lease, lease_ms)
keep(ids, id, lease_ms, now())
return client and 1 or 0
