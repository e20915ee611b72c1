-- Precedes every script. A script may run late or twice, and an error does not roll it back.

-- Nothing in a key of the wrong type is of use, and left alone it would fail every script that meets it.
local unguarded = redis
local redis = setmetatable({}, {__index = unguarded})
function redis.call(command, ...)
  local reply = unguarded.pcall(command, ...)
  if type(reply) ~= 'table' or not reply.err then
    return reply
  end
  -- Every key of ours has a hash tag, which tells it from another first argument.
  if reply.err:find('WRONGTYPE', 1, true) and tostring((...)):find(':{', 1, true) then
    unguarded.call('UNLINK', (...))
  end
  return unguarded.call(command, ...)
end

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Lua would write a large number with an exponent.
local function digits(number)
  return string.format('%.0f', number)
end

-- Makes a key live at least this much longer.
local function extend(key, ms)
  if redis.call('PTTL', key) < tonumber(ms) then
    redis.call('PEXPIRE', key, ms)
  end
end

-- Keeps a member, for at least `ms`, in a sorted set that is scored by expiry.
local function keep(key, member, ms, time)
  redis.call('ZADD', key, 'GT', digits(time + ms), member)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', digits(time))
  extend(key, ms)
end

