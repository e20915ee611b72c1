-- Finds an entry, or else takes its lease, or else says who has it.
local stale, fresh, lease, vary, ids = unpack(KEYS)
local id, names, known, largest, token, stamp, lease_ms, awaited, beaten, heeds_backoff, for_client = unpack(ARGV)

local stored_names = redis.call('GET', vary)
-- Names that are not text could not be sent back as they are. The next commit replaces them.
if stored_names and stored_names ~= names and not stored_names:find('[^!-~]') then
  return {id, 'varies', stored_names}
end

local version = redis.call('GETRANGE', stale, 1, 8)
if version ~= '' and version ~= known then
  local size = redis.call('STRLEN', stale)
  local fresh_ms = redis.call('GET', fresh) == version and redis.call('PTTL', fresh) or 0
  local value = size <= tonumber(largest) and redis.call('GET', stale) or ''
  return {id, 'entry', version, fresh_ms, redis.call('PTTL', stale), size, value}
end
if token == '' then
  return {id, 'absent'}
end

local holder, holder_stamp, outcome = unpack(redis.call('HMGET', lease, 'token', 'stamp', 'outcome'))
local left = redis.call('PTTL', lease)
-- No node holds a lease for longer than `lease_ms` at a time.
local sound = outcome or left <= tonumber(lease_ms)
if holder and sound and holder ~= token and holder ~= beaten and left > 0 then
  if not outcome then
    -- A full server refuses the mark, and the caller polls.
    redis.pcall('HSET', lease, 'waited', 1, for_client == '1' and 'client' or 'waited', 1)
    return {id, 'held', holder, holder_stamp or ''}
  end
  if holder == awaited or (heeds_backoff == '1' and outcome:sub(1, 6) == 'failed') then
    return {id, 'ended', outcome, left}
  end
end

redis.call('HSET', lease, 'token', token, 'stamp', stamp)
redis.call('HDEL', lease, 'outcome')
redis.call('PEXPIRE', lease, lease_ms)
keep(ids, id, lease_ms, now())
return {id, 'leased'}
