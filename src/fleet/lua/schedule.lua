-- Queues a refresher's jobs if its period has begun and no other node has done so.
-- Returns the time until the next period, or -1 if one has begun and the call came without the jobs.
local period = KEYS[3]
local priority, every, step = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

local begins = tonumber(redis.call('GET', period))
if begins and time < begins then
  return math.min(begins - time, every)
end
if #ARGV == 3 then
  return -1
end
-- The first run is all at once. Spreading starts one step later, so that no URL waits longer than a period.
enqueue(4, priority, begins and every or 0, true)
begins = begins and math.max(begins + every, time + math.floor(every / 2)) or time + step
redis.call('SET', period, digits(begins), 'PX', digits(begins - time + every))
return begins - time
