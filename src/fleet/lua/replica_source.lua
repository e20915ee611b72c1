-- Reads a fresh entry, or a key's Vary names, for a replica, and notes that the replica exists.
local stale, fresh, vary, replicas = unpack(KEYS)
local replica, names, longest_ms = unpack(ARGV)

local found
local stored_names = redis.call('GET', vary)
if stored_names and stored_names ~= names then
  found = names == '' and {'varies', stored_names, redis.call('PTTL', vary), 0}
elseif redis.call('GET', fresh) == redis.call('GETRANGE', stale, 1, 8) then
  found = {'entry', redis.call('GET', stale), redis.call('PTTL', fresh), redis.call('PTTL', stale)}
end
if found then
  keep(replicas, replica, longest_ms, now())
end
return found or {}
