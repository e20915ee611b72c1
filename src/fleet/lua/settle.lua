-- Renews a claim, or ends it with the job done or to be tried again.
local id, token, action, ms = unpack(ARGV)

local score = tonumber(redis.call('ZSCORE', queue, id))
if not score or redis.call('HGET', jobs, id .. ':claim') ~= token then
  return 0
end
local again = redis.call('HGET', jobs, id .. ':again')
if action == 'done' and again then
  redis.call('HDEL', jobs, id .. ':claim', id .. ':tries', id .. ':again')
  redis.call('ZADD', queue, again, id)
elseif action == 'done' then
  remove(id)
else
  postpone(id, score, ms)
  if action == 'retry' then
    redis.call('HDEL', jobs, id .. ':claim', id .. ':again')
  end
end
return 1
