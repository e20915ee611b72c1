-- Adds pairs of a count and a URL's description to this minute's ranking, and returns the minute.
local prefix, kept, keep_ms = KEYS[1], tonumber(ARGV[1]), ARGV[2]

local minute = math.floor(now() / 60000)
local ranking = prefix .. digits(minute)
for i = 3, #ARGV, 2 do
  redis.call('ZINCRBY', ranking, ARGV[i], ARGV[i + 1])
end
if #ARGV > 2 then
  redis.call('ZREMRANGEBYRANK', ranking, 0, -kept - 1)
  redis.call('PEXPIRE', ranking, keep_ms)
end
return minute
