-- Arguments: method, body, API key, a file of paths, and optionally "keyed".
-- Each {n} in the body, and the idempotency key, differ from request to request.
local paths, count, run = {}, 0, tostring(os.time())
local method, body, headers, keyed

function init(args)
  method, body, keyed = args[1], args[2], args[5]
  headers = { ["Authorization"] = "Bearer " .. args[3], ["Content-Type"] = "application/json" }
  headers["Accept-Encoding"] = "gzip"
  for path in io.lines(args[4]) do paths[#paths + 1] = path end
end

function request()
  count = count + 1
  local unique = run .. "-" .. count
  if keyed then headers["Idempotency-Key"] = unique end
  local content = method == "POST" and body:gsub("{n}", unique) or nil
  return wrk.format(method, paths[count % #paths + 1], headers, content)
end

-- wrk runs `done` apart from its thread, and can read only that thread's globals.
served, turned_away, failed = 0, 0, 0
local thread

function setup(only) thread = only end

function response(status)
  if status < 300 then served = served + 1
  elseif status == 429 or status == 503 then turned_away = turned_away + 1
  else failed = failed + 1 end
end

function done(summary, latency)
  local seconds, errors = summary.duration / 1e6, summary.errors
  local lost = errors.connect + errors.read + errors.write + errors.timeout
  print(thread:get("served") / seconds, thread:get("turned_away") / seconds,
        (thread:get("failed") + lost) / seconds, latency.max / 1e6)
end
