-- Precedes the scripts that use the purge log: a stream whose ids are EPOCH-NUMBER.

-- The log's last position. A new epoch begins if the log is gone, was written by another server process
-- (a restart or a failover may have lost records), or ends before what the caller has already applied.
local function head(log, applied)
  local applied_epoch, applied_number = applied:match('(%d+)-(%d+)')
  applied_epoch, applied_number = tonumber(applied_epoch), tonumber(applied_number)
  local last, epoch = redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1], 0
  if last then
    local number
    epoch, number = last[1]:match('(%d+)-(%d+)')
    epoch, number = tonumber(epoch), tonumber(number)
    local rolled_back = applied_epoch > epoch or (applied_epoch == epoch and applied_number > number)
    if last[2][2] == server and not rolled_back then
      return digits(epoch), number
    end
  end
  local time = redis.call('TIME')
  epoch = digits(math.max(time[1] * 1000000 + time[2], epoch + 1, applied_epoch + 1))
  redis.call('XADD', log, epoch .. '-0', 's', server, 'r', '"epoch"')
  return epoch, 0
end

