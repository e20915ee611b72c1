-- Holds the claim on a segment that is not there yet. With a time of zero, it gives the claim up.
local segments, claim = unpack(KEYS)
local field, token, claim_ms, channel, signal = unpack(ARGV)

if claim_ms == '0' then
  return redis.call('HGET', claim, 'token') == token and release(claim, channel, signal) or 0
end
return redis.call('HEXISTS', segments, field) == 0 and hold(claim, token, claim_ms) or 0
