"""The names under which AP2's mandates and receipts travel in A2A messages."""

EXTENSION_URI = "https://github.com/google-agentic-commerce/ap2/v1"
KEYS = {
    "checkout": "ap2.mandates.CheckoutMandateSdJwt",
    "payment": "ap2.mandates.PaymentMandateSdJwt",
    "checkout_receipt": "ap2.CheckoutReceipt",
    "payment_receipt": "ap2.PaymentReceipt",
}
