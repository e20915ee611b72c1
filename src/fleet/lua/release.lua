-- Ends a lease that stored nothing. The outcome stays for a moment, for the nodes that wait or must back off.
-- Also returns the replicas of a retired entry.
local lease, stale, fresh, replicas = unpack(KEYS)
local id, token, channel, outcome, backoff_ms, retire = unpack(ARGV)

local holder, waited = unpack(redis.call('HMGET', lease, 'token', 'waited'))
if holder ~= token then
  return {0, {}}
end
if retire == '1' then
  redis.call('UNLINK', stale, fresh)
end
if outcome ~= '' and (waited or backoff_ms ~= '0') then
  redis.call('HSET', lease, 'outcome', outcome)
  redis.call('PEXPIRE', lease, backoff_ms ~= '0' and backoff_ms or 1000)
else
  redis.call('DEL', lease)
end
if waited then
  redis.call('PUBLISH', channel, id)
end
return {1, retire == '1' and redis.call('ZRANGE', replicas, 0, -1) or {}}
