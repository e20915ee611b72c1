-- Appends records to the purge log, and returns the position of the last.
local log = KEYS[1]
local applied, kept, written = ARGV[1], ARGV[2], ARGV[3]

local epoch, number = head(log, applied)
for i = 4, #ARGV do
  number = number + 1
  redis.call('XADD', log, 'MAXLEN', '~', kept, epoch .. '-' .. digits(number), 's', server, 't', written, 'r', ARGV[i])
end
return epoch .. '-' .. digits(number)
