-- Takes or keeps a role that one node has at a time. A term of 0 gives it up.
local role, node, term_ms = KEYS[1], ARGV[1], ARGV[2]

local leader = redis.call('GET', role)
if leader and leader ~= node then
  return 0
end
if term_ms == '0' then
  redis.call('DEL', role)
  return 0
end
redis.call('SET', role, node, 'PX', term_ms)
return 1
