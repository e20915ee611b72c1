-- Finds a segment, or else says whether a download is about to bring it, or else claims it for the caller's.
local segments, claim = unpack(KEYS)
local field, token, claim_ms, channel, signal = unpack(ARGV)

local value = redis.call('HGET', segments, field)
if value then
  return {'found', value}
end
local holder, wanted = unpack(redis.call('HMGET', claim, 'token', 'wanted'))
if holder and holder ~= token and redis.call('PTTL', claim) > 0 then
  -- The download may have paused for lack of readers.
  if not wanted then
    redis.call('HSET', claim, 'wanted', 1)
    redis.call('PUBLISH', channel, signal)
  end
  return {'coming'}
end
if token ~= '' then
  redis.call('HSET', claim, 'token', token)
  redis.call('PEXPIRE', claim, claim_ms)
end
return {'absent'}
