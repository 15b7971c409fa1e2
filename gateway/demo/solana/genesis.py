"""What the demo has to know of the dev chain without loading solders."""

GENESIS_HASH = "73oVFE2o3WcuAs4jiWwjjnDHDHWiAddD8fN1sxTfC9Ew"
MERCHANT_ADDRESS = "3C9LB9qxD16D6YX1pB14NXnM4Y3wuCJ92r9REgbTrrVn"
MINT = "Cndu74NeXnYde3SRJYDWPbcrHtTz57TuvQmsMu1jWT9Q"
DECIMALS = 6
