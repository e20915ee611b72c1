-- Takes an entry out of the index, unless it has been filled again.
local entries, summaries = KEYS[1], KEYS[2]
local id, version = unpack(ARGV)

local summary = redis.call('HGET', summaries, id)
if not summary or summary:sub(2, 9) ~= version then
  return 0
end
redis.call('HDEL', summaries, id)
redis.call('ZREM', entries, id)
for i = 3, #KEYS do
  redis.call('ZREM', KEYS[i], id)
end
return 1
