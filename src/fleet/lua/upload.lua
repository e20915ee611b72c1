-- Takes one piece of a large body, for the commit that follows.
local upload = KEYS[1]
local index, piece, keep_ms = unpack(ARGV)

redis.call('HSET', upload, index, piece)
redis.call('PEXPIRE', upload, keep_ms)
return 1
