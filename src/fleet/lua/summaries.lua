-- The summaries of live entries: those whose ids are given, or else one step of a scan over the
-- smallest of the sets KEYS[3..], keeping the members that all of them have.
local entries, summaries = KEYS[1], KEYS[2]
local cursor, chosen = ARGV[1], tonumber(ARGV[2])

local ids = {unpack(ARGV, 3)}
if #KEYS > 2 then
  if chosen == 0 then
    chosen = 3
    for i = 4, #KEYS do
      if redis.call('ZCARD', KEYS[i]) < redis.call('ZCARD', KEYS[chosen]) then
        chosen = i
      end
    end
  end
  local step = redis.call('ZSCAN', KEYS[chosen], cursor, 'COUNT', 500)
  cursor = step[1]
  for i = 1, #step[2], 2 do
    local id, in_all = step[2][i], true
    for k = 3, #KEYS do
      in_all = in_all and (k == chosen or redis.call('ZSCORE', KEYS[k], id))
    end
    if in_all then
      ids[#ids + 1] = id
    end
  end
end

local time, found = now(), {}
for _, id in ipairs(ids) do
  if tonumber(redis.call('ZSCORE', entries, id) or 0) > time then
    found[#found + 1] = redis.call('HGET', summaries, id) or ''
  end
end
return {cursor, chosen, found}
