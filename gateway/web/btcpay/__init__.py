"""BTCPay Server's API, as far as its shop plugins use it. It only translates."""
