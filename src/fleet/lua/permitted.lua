-- Names the commands that herdgate needs and this user may not run. K stands for a key, and C for the channel.
local needed = [[
DEL K, EVAL 0 0, EVALSHA 0 0, EXISTS K, GET K, GETRANGE K 0 0, HDEL K 0, HEXISTS K 0, HGET K 0, HGETALL K,
HINCRBY K 0 0, HLEN K, HMGET K 0, HSET K 0 0, HSTRLEN K 0, PEXPIRE K 0, PING, PTTL K, PUBLISH C 0, SET K 0,
STRLEN K, SUBSCRIBE C, TIME, UNLINK K, XADD K * 0 0, XREAD STREAMS K 0, XREVRANGE K + -, ZADD K 0 0, ZCARD K,
ZINCRBY K 0 0, ZPOPMIN K, ZRANGE K 0 0, ZRANGEBYSCORE K 0 0, ZRANK K 0, ZREM K 0, ZREMRANGEBYRANK K 0 0,
ZREMRANGEBYSCORE K 0 0, ZSCAN K 0, ZSCORE K 0]]

local denied, stand_ins = {}, {K = KEYS[1], C = ARGV[1]}
for command in needed:gmatch('[^,]+') do
  local words = {}
  for word in command:gmatch('%S+') do
    words[#words + 1] = stand_ins[word] or word
  end
  if not redis.acl_check_cmd(unpack(words)) then
    denied[#denied + 1] = words[1]
  end
end
return table.concat(denied, ' ')
