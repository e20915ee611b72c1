-- Appends records to the purge log, and returns the position of the last.
local log = KEYS[1]
local applied, kept = ARGV[1], ARGV[2]

local epoch, number = head(log, applied)
for i = 3, #ARGV do
  number = number + 1
  redis.call('XADD', log, 'MAXLEN', '~', kept, epoch .. '-' .. digits(number), 's', server, 'r', ARGV[i])
end
return epoch .. '-' .. digits(number)
