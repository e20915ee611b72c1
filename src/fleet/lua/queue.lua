-- Precedes the scripts that use the fleet's queue: a sorted set scored by PRIORITY * BAND + DUE TIME,
-- and a hash with each job's text, its claim, its number of tries, and when a schedule wants it again.
local queue, jobs = KEYS[1], KEYS[2]
local BAND, MOST_JOBS, KEPT_MS = 1e13, 100000, 24 * 3600 * 1000
local time = now()

local function remove(id)
  redis.call('ZREM', queue, id)
  redis.call('HDEL', jobs, id, id .. ':claim', id .. ':tries', id .. ':again')
end

local function postpone(id, score, ms)
  redis.call('ZADD', queue, digits(score - score % BAND + time + ms), id)
end

-- Takes pairs of id and job from ARGV[first] on, due at even steps over `spread_ms`. Returns how many now stand.
-- A `patient` caller lets a run in progress end first, and a failed job wait out its backoff.
local function enqueue(first, priority, spread_ms, patient)
  local count, standing = (#ARGV - first + 1) / 2, 0
  for n = 0, count - 1 do
    local id, band, due = ARGV[first + 2 * n], priority * BAND, time + math.floor(spread_ms * n / count)
    local score = tonumber(redis.call('ZSCORE', queue, id))
    if score and patient and redis.call('HEXISTS', jobs, id .. ':tries') == 1 then
      if redis.call('HEXISTS', jobs, id .. ':claim') == 1 then
        redis.call('HSET', jobs, id .. ':again', digits(band + due))
      end
      standing = standing + 1
    elseif score or redis.call('ZCARD', queue) < MOST_JOBS then
      redis.call('HSET', jobs, id, ARGV[first + 2 * n + 1])
      -- A run in progress may have begun too early for this request, so it loses its claim and the job runs again.
      if redis.call('HDEL', jobs, id .. ':claim') == 0 and score then
        band, due = math.min(band, score - score % BAND), math.min(due, score % BAND)
      end
      redis.call('HDEL', jobs, id .. ':tries')
      redis.call('ZADD', queue, digits(band + due), id)
      standing = standing + 1
    end
  end
  extend(queue, digits(KEPT_MS + spread_ms))
  extend(jobs, digits(KEPT_MS + spread_ms))
  return standing
end

