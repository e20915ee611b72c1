-- Renews a claim, or ends it with the job done or to be tried again.
local id, token, action, ms = unpack(ARGV)

local score = tonumber(redis.call('ZSCORE', queue, id))
if not score or redis.call('HGET', jobs, id .. ':claim') ~= token then
  return 0
end
if action == 'done' then
  remove(id)
else
  postpone(id, score, ms)
  if action == 'retry' then
    redis.call('HDEL', jobs, id .. ':claim')
  end
end
return 1
