-- Stores an entry and ends the lease, if the caller still holds it. Also returns the replicas that must go.
local lease, stale, fresh, vary, variants, ids, upload = unpack(KEYS)
local leased_id, token, channel, id, value, fresh_ms, keep_ms, names, most_variants, prefix, key, pieces, rest = unpack(ARGV)

local holder, waited = unpack(redis.call('HMGET', lease, 'token', 'waited'))
local parts = {value}
-- A large body has been uploaded in pieces, and belongs between `value` and `rest`. Redis has accepted them, so
-- they may be joined even if it is full.
if upload then
  for index = 1, holder == token and tonumber(pieces) or 0 do
    parts[#parts + 1] = redis.call('HGET', upload, index) or nil
  end
  redis.call('UNLINK', upload)
end
if holder ~= token or #parts ~= pieces + 1 then
  return {0, {}}
end
if upload then
  parts[#parts + 1] = rest
  value = table.concat(parts)
end

-- For a small entry this is the first write, so a full server refuses the script before it has changed anything.
redis.call('SET', stale, value, 'PX', keep_ms)
if tonumber(fresh_ms) > 0 then
  redis.call('SET', fresh, value:sub(2, 9), 'PX', fresh_ms)
else
  redis.call('DEL', fresh)
end
local time = now()
keep(ids, id, keep_ms, time)

local function drop(other)
  redis.call('UNLINK', prefix .. other .. ':stale', prefix .. other .. ':fresh')
end
local replaced = {[id] = true, [leased_id] = true}
if names == '' then
  redis.call('DEL', vary)
else
  drop(key)
  if redis.call('GET', vary) ~= names then
    replaced[key] = true
  end
  redis.call('ZREM', variants, id)
  if redis.call('ZCARD', variants) >= tonumber(most_variants) then
    drop(redis.call('ZPOPMIN', variants)[1])
  end
  keep(variants, id, keep_ms, time)
  redis.call('SET', vary, names, 'KEEPTTL')
  extend(vary, keep_ms)
end

redis.call('DEL', lease)
if waited then
  redis.call('PUBLISH', channel, leased_id)
end
local replicas = {}
for other in pairs(replaced) do
  for _, replica in ipairs(redis.call('ZRANGE', prefix .. other .. ':replicas', 0, -1)) do
    replicas[#replicas + 1] = replica
  end
end
return {1, replicas}
