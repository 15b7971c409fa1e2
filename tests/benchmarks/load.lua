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
