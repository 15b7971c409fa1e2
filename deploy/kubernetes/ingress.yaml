apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: tillwatch
spec:
  tls:
    - hosts: [pay.example.com]
      secretName: tillwatch-tls
  rules:
    - host: pay.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: tillwatch-web
                port: {name: http}
