-- Claims jobs that are due, the highest priority first. A claim only moves a job's due time,
-- so the job comes due again if its node dies.
local token, wanted, claim_ms, most_tries = ARGV[1], tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])

local claimed, soonest = {}, math.huge
for priority = 0, 2 do
  local band = priority * BAND
  local first = redis.call('ZRANGEBYSCORE', queue, digits(band), '(' .. digits(band + BAND), 'WITHSCORES', 'LIMIT', 0, wanted + 1)
  for i = 1, #first, 2 do
    local id, due = first[i], first[i + 1] - band
    if due > time or #claimed == wanted then
      soonest = math.min(soonest, due - time)
      break
    end
    local job, tries = redis.call('HGET', jobs, id), redis.call('HINCRBY', jobs, id .. ':tries', 1)
    if job and tries <= most_tries then
      redis.call('HSET', jobs, id .. ':claim', token)
      postpone(id, band, claim_ms)
      claimed[#claimed + 1] = {job, tries}
    else
      remove(id)
    end
  end
end
return {redis.call('ZCARD', queue), math.min(soonest, KEPT_MS), claimed}
