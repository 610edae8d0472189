tandem_library(tandem_hub SOURCES *.cpp LINKS tandem_transfer OpenSSL::Crypto)
