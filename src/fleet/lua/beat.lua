-- Reports how far a node has applied the log, and tells it about the fleet.
local log, roster, unlisted = unpack(KEYS)
local node, applied, state, has_unlisted, known_size, member_ms = unpack(ARGV)

local epoch, number = head(log, applied)
local time = now()
redis.call('HSET', roster, node, digits(time) .. ' ' .. (state == 'left' and state or applied))

if has_unlisted == '1' then
  redis.call('SET', unlisted, 1, 'PX', 5000)
end
local unsure = redis.call('EXISTS', unlisted) == 1 or evicts()

local members = {}
if redis.call('HLEN', roster) ~= tonumber(known_size) then
  local fields = redis.call('HGETALL', roster)
  for i = 1, #fields, 2 do
    local seen, position = fields[i + 1]:match('^(%d+) (.*)$')
    local silent = seen and time - seen or math.huge
    if silent > tonumber(member_ms) then
      redis.call('HDEL', roster, fields[i])
    else
      members[#members + 1] = {fields[i], math.max(silent, 0), position}
    end
  end
end
return {epoch .. '-' .. digits(number), unsure and 1 or 0, members, time - math.floor(epoch / 1000)}
