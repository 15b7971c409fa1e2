// As much of a node as sending takes, around @ethereumjs/vm. It keeps only the latest state, and
// mines each transaction at once. A line of JSON comes in for each call, and one goes out.
"use strict";

const { createInterface } = require("node:readline");
const { createBlock } = require("@ethereumjs/block");
const { Mainnet, createCustomCommon } = require("@ethereumjs/common");
const { SimpleStateManager } = require("@ethereumjs/statemanager");
const { createLegacyTx, createTxFromRLP } = require("@ethereumjs/tx");
const {
  Account,
  bytesToHex,
  createAddressFromString,
  createBlockLevelAccessList,
  hexToBytes,
} = require("@ethereumjs/util");
const { createVM, runTx } = require("@ethereumjs/vm");

const [hardfork, chainId, baseFee] = process.argv.slice(2);
const GAS_CAP = 2n ** 24n;
// geth's default.
const CALL_GAS = 50_000_000n;
const HEADER = { number: 1n, timestamp: 1n, gasLimit: 60_000_000n };
const NOBODY = `0x${"00".repeat(20)}`;
const BLOCK_HASH = `0x${"11".repeat(32)}`;

const common = createCustomCommon({ chainId: Number(chainId) }, Mainnet, { hardfork });
const state = new SimpleStateManager({ common });
const receipts = new Map();
let vm;

const hex = (number) => `0x${number.toString(16)}`;
const accountOf = async (address) =>
  (await state.getAccount(createAddressFromString(address))) ?? new Account();

function runInNewBlock(tx, baseFeePerGas) {
  // As `runBlock` does. Otherwise the list grows without end, and each call frame copies it.
  vm.evm.blockLevelAccessList = createBlockLevelAccessList();
  const block = createBlock({ header: { ...HEADER, baseFeePerGas } }, { common });
  return runTx(vm, { tx, block });
}

async function run({ from = NOBODY, to, value, data }, gasLimit) {
  const { nonce } = await accountOf(from);
  const tx = createLegacyTx({ to, value, data, nonce, gasLimit }, { common, freeze: false });
  tx.getSenderAddress = () => createAddressFromString(from);
  return runInNewBlock(tx, 0n);
}

async function tryOut(call, gasLimit) {
  await state.checkpoint();
  try {
    return await run(call, gasLimit);
  } finally {
    await state.revert();
  }
}

function unlessFailed(result) {
  const fault = result.execResult.exceptionError;
  if (fault) throw new Error(fault.error === "revert" ? "execution reverted" : fault.error);
  return result;
}

// Like geth's, it is enough, and at most 1.5% more than that.
async function estimate(call) {
  const { totalGasSpent, gasRefund } = unlessFailed(await tryOut(call, GAS_CAP));
  const isEnough = async (gas) => !(await tryOut(call, gas)).execResult.exceptionError;
  let low = totalGasSpent + gasRefund;
  if (await isEnough(low)) return low;
  let high = low;
  for (let step = low / 32n + 1n; high === low; step *= 2n) {
    high = low + step < GAS_CAP ? low + step : GAS_CAP;
    if (!(await isEnough(high))) low = high;
  }
  while ((high - low) * 1000n > high * 15n) {
    const middle = (low + high) / 2n;
    if (await isEnough(middle)) high = middle;
    else low = middle;
  }
  return high;
}

async function mine(raw) {
  const tx = createTxFromRLP(hexToBytes(raw), { common });
  const result = await runInNewBlock(tx, BigInt(baseFee));
  const transactionHash = bytesToHex(tx.hash());
  receipts.set(transactionHash, {
    transactionHash,
    blockHash: BLOCK_HASH,
    blockNumber: "0x1",
    status: result.execResult.exceptionError ? "0x0" : "0x1",
    gasUsed: hex(result.totalGasSpent),
    effectiveGasPrice: hex(result.amountSpent / result.totalGasSpent),
    logs: [],
  });
  return transactionHash;
}

const methods = {
  eth_chainId: () => hex(BigInt(chainId)),
  eth_gasPrice: () => hex(BigInt(baseFee)),
  eth_maxPriorityFeePerGas: () => "0x0",
  eth_getBlockByNumber: () => ({ hash: BLOCK_HASH, baseFeePerGas: hex(BigInt(baseFee)) }),
  eth_getBalance: async (address) => hex((await accountOf(address)).balance),
  eth_getTransactionCount: async (address) => hex((await accountOf(address)).nonce),
  eth_getCode: async (address) => bytesToHex(await state.getCode(createAddressFromString(address))),
  eth_call: async (call) =>
    bytesToHex(unlessFailed(await tryOut(call, CALL_GAS)).execResult.returnValue),
  eth_estimateGas: async (call) => hex(await estimate(call)),
  eth_sendRawTransaction: mine,
  eth_getTransactionReceipt: (hash) => receipts.get(hash) ?? null,

  // Also of a call that is too dear for a transaction.
  dev_gasUsed: async (call) => Number(unlessFailed(await tryOut(call, CALL_GAS)).totalGasSpent),
  dev_send: async (call) => unlessFailed(await run(call, CALL_GAS)).createdAddress?.toString(),
  dev_setCode: (address, code) => state.putCode(createAddressFromString(address), hexToBytes(code)),
  dev_setBalance: (address, wei) =>
    state.modifyAccountFields(createAddressFromString(address), { balance: BigInt(wei) }),
};

async function serve() {
  vm = await createVM({ common, stateManager: state });
  for await (const line of createInterface({ input: process.stdin })) {
    const { method, params } = JSON.parse(line);
    try {
      console.log(JSON.stringify({ result: (await methods[method](...params)) ?? null }));
    } catch (error) {
      console.log(JSON.stringify({ error: { code: -32000, message: error.message } }));
    }
  }
}

serve();
