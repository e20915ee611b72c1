-- Precedes the scripts that must notice when a server has lost keys.

local function info(section, pattern)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text:match(pattern) or ''
end

local function evicts()
  return info('stats', 'evicted_keys:([1-9])') ~= ''
end

local server = info('server', 'run_id:(%x%x%x%x%x%x%x%x)')

