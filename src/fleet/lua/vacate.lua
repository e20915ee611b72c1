-- Gives up a place at the origin, or a turn in the line for one.
for _, key in ipairs(KEYS) do
  redis.call('ZREM', key, ARGV[1])
end
return 1
