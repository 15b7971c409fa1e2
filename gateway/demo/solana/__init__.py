"""The demo's Solana: LiteSVM runs the transactions, behind an RPC front of ours."""
