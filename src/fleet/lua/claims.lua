-- Precedes the scripts of a download. A claim says which download will bring a segment.

-- Takes or extends a claim, unless another download has it. Returns 1 if a reader on another node waits for it.
local function hold(claim, token, claim_ms)
  local holder, wanted = unpack(redis.call('HMGET', claim, 'token', 'wanted'))
  if holder and holder ~= token then
    return 0
  end
  redis.call('HSET', claim, 'token', token)
  redis.call('PEXPIRE', claim, claim_ms)
  return wanted and 1 or 0
end

-- Ends a claim, and wakes the readers that wait for it. Returns 1 if there are any.
local function release(claim, channel, signal)
  local wanted = redis.call('HGET', claim, 'wanted')
  redis.call('DEL', claim)
  if wanted then
    redis.call('PUBLISH', channel, signal)
  end
  return wanted and 1 or 0
end

