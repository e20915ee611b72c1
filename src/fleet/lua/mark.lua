-- Reads this master's mark, and makes a new one if it is gone or was made by another server process.
-- Returns the mark, its age, and whether the server has evicted keys.
local mark, time = KEYS[1], now()

local maker, made = (redis.call('GET', mark) or ''):match('^(%x*) (%d+)$')
if maker ~= server then
  made = digits(time)
  redis.call('SET', mark, server .. ' ' .. made)
end
return {server .. ' ' .. made, time - made, evicts() and 1 or 0}
