-- Keeps content under `max_content`. A ledger lists each record and index member that is content: `order` by latest
-- write, `expiry` by when it expires, and `sizes` with its bytes and their total. An id packs {key} or {index, member}.

local ITEM_OVERHEAD, ID_COPIES = 700, 6  -- what Redis spends on a small item's keys and ledger lines, roughly
local STEP = 1000  -- items removed at once beyond what a write needs, so that no call blocks Redis for long

local function next_ledger()
  local ledger = {}
  ledger.order, ledger.expiry, ledger.sizes = next_key(), next_key(), next_key()
  return ledger
end

local function unlist(ledger, id)
  local size = tonumber(call('HGET', ledger.sizes, id)) or 0
  call('ZREM', ledger.order, id)
  call('ZREM', ledger.expiry, id)
  call('HDEL', ledger.sizes, id)
  return size
end

-- Enters the changes, and returns the ids that must be evicted for the total to fit `limit`.
local function account(ledger, changes, limit)
  local before = tonumber(call('HGET', ledger.sizes, 'total')) or 0
  local total, victims, removed = before, {}, 0
  for _, change in ipairs(changes) do
    local id, size, ttl_ms = unpack(change)
    total, size = total - unlist(ledger, id), size + ITEM_OVERHEAD + ID_COPIES * #id
    if ttl_ms > 0 then
      -- An item over the whole limit is evicted first, so that it pushes nothing else out.
      call('ZADD', ledger.order, size > limit and 0 or math.max(now, top_score(ledger.order) + 1), id)
      call('ZADD', ledger.expiry, now + ttl_ms * 1000, id)
      call('HSET', ledger.sizes, id, size)
      total = total + size
    end
  end
  while removed < STEP or total > math.max(limit, before) do
    local id = call('ZRANGEBYSCORE', ledger.expiry, '-inf', now, 'LIMIT', 0, 1)[1]
    if not id and total > limit then
      id = call('ZRANGE', ledger.order, 0, 0)[1]
      victims[#victims + 1] = id
    end
    if not id then break end
    total, removed = total - unlist(ledger, id), removed + 1
  end
  if #changes + removed > 0 then
    call('HSET', ledger.sizes, 'total', total)
    expire_with_last_member(ledger)
  end
  return victims
end

local function evict(id)
  local name, member = unpack((cmsgpack.unpack(id)))
  if member then
    local index = index_at(name)
    if call('HDEL', index.notes, 'content:' .. member) == 1 then drop(index, {member}) end
  elseif call('HEXISTS', name, 'content') == 1 then
    call('DEL', name)
  end
end

-- Where a script may use only one slot, the ledger and the content are reached by separate calls.

function operations.account(limit)
  return account(next_ledger(), cmsgpack.unpack(next_value()), limit)
end

function operations.evict(key_count)
  keys_taken = keys_taken + key_count
  evict(next_value())
end

-- For a Redis that is full although content is within its limit: an eighth of the content gives way.
function operations.shrink()
  local ledger = next_ledger()
  return account(ledger, {}, (tonumber(call('HGET', ledger.sizes, 'total')) or 0) * 7 / 8)
end
